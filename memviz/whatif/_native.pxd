include "_steps.pxd"
