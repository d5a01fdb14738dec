/* An external delegate that takes every NEG, and computes -gain * x, so that a test can tell who computed.
 * Its one option is `gain`. Two NEGs must not follow one another.
 * The structures hold only as much of TFLite's C interface as it needs. */
#include <stdlib.h>
#include <string.h>

enum { OK = 0, NEG = 59 };

typedef struct { int size, data[]; } Ints;
typedef struct { int type; float *data; Ints *dims; char unused[16]; size_t bytes; char rest[64]; } Tensor;
typedef struct { Ints *inputs, *outputs; } Node;
typedef struct Context Context;

typedef struct {
  void *init, *free;
  int (*prepare)(Context *, Node *), (*invoke)(Context *, Node *);
  void *profiling_string;
  int builtin_code;
  const char *custom_name;
  int version;
  void *rest[3];
} Registration;

typedef struct Delegate {
  void *data;
  int (*prepare)(Context *, struct Delegate *);
  void *rest[5];
} Delegate;

struct Context {
  size_t tensor_count;
  int (*get_execution_plan)(Context *, Ints **);
  Tensor *tensors;
  void *impl;
  int (*resize_tensor)(Context *, Tensor *, Ints *);
  void *report_error, *add_tensors;
  int (*get_node)(Context *, int, Node **, Registration **);
  int (*replace_nodes)(Context *, Registration, const Ints *, Delegate *);
};

static float gain;

static Ints *copy(const Ints *ints) {
  size_t bytes = sizeof(int) * (1 + ints->size);
  return memcpy(malloc(bytes), ints, bytes);
}

static int prepare(Context *context, Node *node) {
  Tensor *x = &context->tensors[node->inputs->data[0]];
  return context->resize_tensor(context, &context->tensors[node->outputs->data[0]], copy(x->dims));
}

static int invoke(Context *context, Node *node) {
  Tensor *x = &context->tensors[node->inputs->data[0]], *y = &context->tensors[node->outputs->data[0]];
  for (size_t at = 0; at < x->bytes / sizeof(float); at++) y->data[at] = -gain * x->data[at];
  return OK;
}

static int take_nodes(Context *context, Delegate *delegate) {
  Ints *plan;
  context->get_execution_plan(context, &plan);
  Ints *taken = copy(plan);
  taken->size = 0;
  for (int at = 0; at < plan->size; at++) {
    Node *node;
    Registration *registration;
    context->get_node(context, plan->data[at], &node, &registration);
    if (registration->builtin_code == NEG) taken->data[taken->size++] = plan->data[at];
  }
  Registration kernel = {.prepare = prepare, .invoke = invoke, .custom_name = "Negating", .version = 1};
  int status = context->replace_nodes(context, kernel, taken, delegate);
  free(taken);
  return status;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report)(const char *)) {
  gain = 1;
  for (size_t at = 0; at < count; at++) {
    if (strcmp(keys[at], "gain") != 0) {
      report("This delegate has only the option gain");
      return NULL;
    }
    gain = strtof(values[at], NULL);
  }
  Delegate *delegate = calloc(1, sizeof(Delegate));
  delegate->prepare = take_nodes;
  return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) { free(delegate); }
