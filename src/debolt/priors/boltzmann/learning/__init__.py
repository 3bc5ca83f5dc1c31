"""How a Boltzmann machine is trained: `training` runs a whole fit, and `learner` takes one step of it.

On a PyTorch device, tensors stand in for the arrays that have the size of the weights or of a batch.
"""
