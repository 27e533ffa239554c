"""NumPy's functions, methods and operators: the same primitives as torch's, under NumPy's rules.

`numpy.<name>` is a function, `numpy.tensor.<name>` a method, `numpy.property.<name>` an attribute, and
`numpy.operator.<name>` what Python's syntax does to an array.
"""
