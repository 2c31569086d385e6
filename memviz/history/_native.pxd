include "_columns.pxd"
