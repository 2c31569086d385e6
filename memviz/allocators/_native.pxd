include "_gate.pxd"
include "_caches.pxd"
include "_shard.pxd"
include "_engine.pxd"
