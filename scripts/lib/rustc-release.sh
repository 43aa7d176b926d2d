#!/bin/sh
# As RUSTC_WORKSPACE_WRAPPER, this compiles the crate as it ships.
#
# Cargo skips LTO for a crate that is also an rlib, as ours must be for its tests. So the cdylib is built alone.
#
# Most of the code takes little of the time, and is smaller at opt-level "z". Rust has one level for a whole crate, but
# LLVM takes a list of functions to treat that way. They are chosen from a first run, without optimization.
case "$*" in *"--crate-name tensorlet "*) ;; *) exec "$@" ;; esac
for argument; do
  shift
  case $argument in
    --emit=*) emit=$argument ;;
    # Cargo's own value depends on the checkout's folder. It would reorder the code, and so change the size.
    metadata=*) set -- "$@" metadata=release ;;
    rlib) set -- "$@" cdylib ;;
    *) set -- "$@" "$argument" ;;
  esac
done
set -- "$@" -Csymbol-mangling-version=v0

list=$CARGO_TARGET_DIR/minsize.csv
"$@" --emit=llvm-ir=- -Cno-prepopulate-passes 2>/dev/null | node "$(dirname "$0")/cold-functions.mjs" >"$list" || exit
exec "$@" "$emit" -Clto=fat "-Cllvm-args=-forceattrs-csv-path=$list"
