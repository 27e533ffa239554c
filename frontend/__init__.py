"""From Python's objects to the `module` stage.

Translation follows the syntax. It resolves only what needs Python at hand (globals, closures, classes), and leaves
types to specialisation, so one translation serves every call and is all that a saved model needs.

Each folder is one way to that stage:

    python/       the source of functions and classes; the other ways reuse its translator
    trace/        the steps that a run took
    torchscript/  the code in an archive of `torch.jit.save`

They share the files here, which import none of them. `standins/` holds source to compile in place of library code.

    program       the IR under construction, which grows by the members that code turns out to use
    stored        classes and functions that are IR already: loaded, cloned or transformed ones
    snapshot      the state of the objects that a program can reach, as terms
    class_types   which instances share a class in the IR
    signature     which sizes and values of the inputs a compile may take as fixed
    library       what the functions and constants of Python, torch and NumPy stand for
    settings      what code can ask torch about the process, such as whether it has a GPU
    markers       the decorators by which source speaks to the compiler
    assumptions, contents, patches   what must stay unchanged in Python for the code to stay right
    fields, containers, sets         looking into objects without running their methods
"""
