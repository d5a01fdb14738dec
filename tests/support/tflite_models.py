"""Writes small TFLite files, and runs them on LiteRT as the oracle."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter


def filled(kind, **fields):
    table = getattr(schema, f"{kind}T")()
    for key, value in fields.items():
        assert hasattr(table, key), key
        setattr(table, key, value)
    return table


class Model:
    def __init__(self):
        self.model = filled("Model", version=3, buffers=[filled("Buffer")], operatorCodes=[], subgraphs=[])
        self.feed = {}
        self.begin()

    def begin(self):
        """Starts another subgraph."""
        self.graph = filled("SubGraph", tensors=[], operators=[], inputs=[], outputs=[])
        self.model.subgraphs.append(self.graph)

    def tensor(self, dtype, shape=(), data=None, scale=None, zero=0, axis=0, **fields):
        if data is not None:
            self.model.buffers.append(filled("Buffer", data=np.frombuffer(data.tobytes(), np.uint8)))
            fields["buffer"] = len(self.model.buffers) - 1
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            fields["quantization"] = filled(
                "QuantizationParameters", scale=scales, zeroPoint=[zero] * len(scales), quantizedDimension=axis
            )
        kind, name = getattr(schema.TensorType, np.dtype(dtype).name.upper()), f"t{len(self.graph.tensors)}"
        self.graph.tensors.append(filled("Tensor", name=name, type=kind, shape=list(shape), **fields))
        return len(self.graph.tensors) - 1

    def input(self, array, **more):
        self.graph.inputs.append(self.tensor(array.dtype, array.shape, **more))
        if len(self.model.subgraphs) == 1:
            self.feed[f"t{self.graph.inputs[-1]}"] = array
        return self.graph.inputs[-1]

    def constant(self, array, **more):
        array = array if isinstance(array, np.ndarray | np.generic) else np.int32(array)
        return self.tensor(array.dtype, array.shape, array, **more)

    def op(self, name, inputs, outputs, options=None, custom=None, **fields):
        number = getattr(schema.BuiltinOperator, name)
        # Like old converters, fill only the deprecated field where the number fits it.
        code = filled("OperatorCode", deprecatedBuiltinCode=min(number, 127), builtinCode=number * (number > 126))
        operator = filled("Operator", opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=outputs)
        code.version = 2 if name == "BROADCAST_TO" else 1  # LiteRT has no first version of it.
        if custom:
            code.customCode, operator.customOptions = custom[0], np.frombuffer(custom[1], np.uint8)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = filled(f"{options}Options", **fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = outputs
        return outputs[0]

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def expected(self):
        interpreter = Interpreter(model_content=self.content(), num_threads=1)
        interpreter.allocate_tensors()
        for detail in interpreter.get_input_details():
            interpreter.set_tensor(detail["index"], self.feed[detail["name"]])
        interpreter.invoke()
        return {x["name"]: interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()}
