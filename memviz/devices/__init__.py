"""Where memory comes from: a CUDA GPU, the host's RAM, or a simulation that has only addresses.

Getting and returning memory is compiled. Python code in between could be cut short by Ctrl-C,
and the address would be lost.
"""
