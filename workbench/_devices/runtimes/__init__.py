"""The built-in runtimes, one file each. They follow `Runtime` in ../protocol.py, as a plugin does.

This folder is sent to the child process as source, so it runs on Python 3.8 and imports nothing else of Workbench.
The caller makes each runtime too, so `__init__` only checks the options, and `open` imports the vendor's package.
A built-in runtime may have these members too:

- `advice`: how to install it.
- `script(run)`: code that runs a repro without Workbench. `run` is a `RunFacts` of _fix/repro/script.py.
- `standalone`: true in place of `script`, if the runtime's file imports no other. That file is then the script's code.
- `big_models`: how a model over 2 GB declares its weights, "external" or "inputs". `compile` then gets them too.
- `maps_files`: true if `compile` takes a model's path too, with the weights in files beside it.
- `providers`: the execution providers of its ONNX Runtime, for `devices()`.
- `failures`: texts in the child's output that mean a run has failed, each with the message to give.
"""
