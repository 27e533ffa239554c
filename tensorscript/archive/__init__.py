"""Saved modules. docs/format.md describes the file.

file                                  `save` and `load`, and the pickle of a compiled module
container, manifest, weights, parsing the zip file and its members
python_values, source_paths           what is rewritten in the IR before it is saved
instances, bare_module                the Python objects that loading makes
pickled_attributes                    what a pickle holds beside the file
torchscript, pickles                  reading the archives of `torch.jit.save`
"""
