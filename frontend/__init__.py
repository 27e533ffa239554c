"""From Python objects and their source to the `module` dialect.

Translation follows the syntax. It resolves only what needs Python at hand (globals, closures, classes), and
leaves types to specialisation, so one translation serves every call and is all that a saved model needs.
"""
