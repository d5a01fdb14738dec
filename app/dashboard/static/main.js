// What plain HTML cannot do. Every page but the file drops also works without it.
import { sendFormsInPlace } from "./forms.js";
import { keepFresh, keepTicks, labelCells, showDone } from "./page.js";
import { takeFiles } from "./uploads.js";

labelCells(document);
showDone(document);
keepFresh();
keepTicks();
sendFormsInPlace();
takeFiles();
