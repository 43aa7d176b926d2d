#!/bin/sh
# Cargo skips LTO for a crate that is also an rlib, as ours must be for its tests. As RUSTC_WORKSPACE_WRAPPER, this
# builds the cdylib alone, with LTO.
case "$*" in *"--crate-name tensorlet "*) ;; *) exec "$@" ;; esac
lto=
for argument; do
  shift
  if [ "$argument" = rlib ]; then argument=cdylib lto=-Clto=fat; fi
  set -- "$@" "$argument"
done
exec "$@" $lto
