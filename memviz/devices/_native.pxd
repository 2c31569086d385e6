include "_addresses.pxd"
