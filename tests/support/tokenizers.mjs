import { withModelFiles } from "../../pkg/models/files.js";
import { readTokenizer } from "../../pkg/models/tokenizer-files.js";

/** A folder's tokenizer as the models hold it, with the methods that users do not see. */
export const innerTokenizer = (folder) => withModelFiles("test", folder, {}, (files) => readTokenizer("test", files));
