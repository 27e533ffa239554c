"""The way from the graphs of `torch.export` to the `module` stage.

A live `GraphModule`, such as Dynamo's, needs none of this: its `forward` has source, which calls the same operators.
"""
