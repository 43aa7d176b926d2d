//! Runs wasm-bindgen on each wasm file. Its library compiles in a fraction of the time that its command-line tools take.

use std::{env, error::Error, path::Path};
use wasm_bindgen_cli_support::Bindgen;

/// A folder of the output, and the variable in which Cargo gives the compiled file.
const FILES: [(&str, &str); 3] = [
    ("core", "CARGO_CDYLIB_FILE_TENSORLET_tensorlet"),
    ("template", "CARGO_CDYLIB_FILE_TENSORLET_TEMPLATE_tensorlet_template"),
    ("tokenizer", "CARGO_CDYLIB_FILE_TENSORLET_TOKENIZER_tensorlet_tokenizer"),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=GLUE_DIR");
    let output = env::var("GLUE_DIR")?;
    for (name, variable) in FILES {
        Bindgen::new()
            .input_path(env::var(variable)?)
            .web(true)?
            .typescript(true)
            .omit_default_module_path(true)
            .out_name("glue")
            .generate(Path::new(&output).join(name))?;
    }
    Ok(())
}
