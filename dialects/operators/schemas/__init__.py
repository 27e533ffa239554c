"""Other spellings of operators: those of torch's dispatcher, which archives and `torch.ops` use."""
