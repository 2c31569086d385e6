include "_mirror.pxd"
