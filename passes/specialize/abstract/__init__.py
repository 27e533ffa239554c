"""What the evaluator knows: of a value, of a type, of a path and of the program. Nothing here emits IR."""
