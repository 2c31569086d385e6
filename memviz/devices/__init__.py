"""Where memory comes from: a CUDA GPU or the host's RAM.

Getting and returning memory is compiled. Python code in between could be cut short by Ctrl-C,
and the address would be lost.
"""
