#!/bin/sh
# As RUSTC_WORKSPACE_WRAPPER, this compiles the crate as it ships.
#
# Cargo skips LTO for a crate that is also an rlib, as ours must be for its tests. So the cdylib is built alone.
#
# Loading a model and choosing its kernels take little of the time and a third of the code, which is smaller at
# opt-level "z". Rust has one level for a whole crate, but LLVM takes a list of functions to treat that way. A first
# run, without optimization, gives their names.
case "$*" in *"--crate-name tensorlet "*) ;; *) exec "$@" ;; esac
for argument; do
  shift
  case $argument in
    --emit=*) emit=$argument ;;
    rlib) set -- "$@" cdylib ;;
    *) set -- "$@" "$argument" ;;
  esac
done
set -- "$@" -Csymbol-mangling-version=v0

# In a mangled name, each module follows its length. Exports are not mangled.
small='[0-9a-zA-Z_]*(4onnx|5graph|7formats|6models|5files|serde|hashbrown)|onnx|weights|save|encoder|decoder'
list=$CARGO_TARGET_DIR/minsize.csv
"$@" --emit=llvm-ir=- -Cno-prepopulate-passes 2>/dev/null |
  sed -nE 's/^define [^@]*@([0-9a-zA-Z_]+)\(.*/\1,minsize/p' | grep -E "^($small)" >"$list"
exec "$@" "$emit" -Clto=fat "-Cllvm-args=-forceattrs-csv-path=$list"
