# promtool test rules alerts_test.yml
# Each case has one series that should fire, beside others that should stay quiet.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a fast leak fires, and neither a single step nor a leak with days of room does
    interval: 1m
    input_series:
      - {series: 'memviz_ceiling_bytes{pool="leaks", device="cuda:0"}', values: 80e9x20}
      - {series: 'memviz_recent_floor_in_use_bytes{pool="leaks", device="cuda:0"}', values: 10e9+2e9x20}
      - {series: 'memviz_recent_peak_in_use_bytes{pool="leaks", device="cuda:0"}', values: 30e9+2e9x20}
      - {series: 'memviz_ceiling_bytes{pool="loads"}', values: 80e9x20}
      - {series: 'memviz_recent_floor_in_use_bytes{pool="loads"}', values: 0x3 30e9 60e9x15}
      - {series: 'memviz_recent_peak_in_use_bytes{pool="loads"}', values: 0x2 30e9 79e9x16}
      - {series: 'memviz_ceiling_bytes{pool="drips"}', values: 80e9x20}
      - {series: 'memviz_recent_floor_in_use_bytes{pool="drips"}', values: 10e9+1e6x20}
      - {series: 'memviz_recent_peak_in_use_bytes{pool="drips"}', values: 30e9+1e6x20}
    alert_rule_test:
      - {alertname: MemvizOutOfMemoryPredicted, eval_time: 3m, exp_alerts: []}
      - alertname: MemvizOutOfMemoryPredicted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {pool: leaks, device: "cuda:0", severity: critical, pace: minutes}
            exp_annotations:
              summary: leaks on cuda:0 will be full in about 20m 0s, if its floor keeps growing.
              description: &leak >-
                Save a checkpoint now. To find the line that keeps the memory, run the job with
                `memviz run -o run.memviz`, and then `memviz summary run.memviz`.

  - name: a leak in steps fires before it fills, and a slow load of a model does not
    interval: 1m
    input_series:
      - {series: 'memviz_ceiling_bytes{pool="steps", device="cuda:0"}', values: 80e9x20}
      - {series: 'memviz_recent_floor_in_use_bytes{pool="steps", device="cuda:0"}', values: &steps 20e9x3 26e9x3 32e9x3 38e9x3 44e9x3}
      - {series: 'memviz_recent_peak_in_use_bytes{pool="steps", device="cuda:0"}', values: *steps}
      - {series: 'memviz_allocations_total{pool="steps", device="cuda:0"}', values: 0+1000x20}
      - {series: 'memviz_frees_total{pool="steps", device="cuda:0"}', values: 0+999x20}
      - {series: 'memviz_ceiling_bytes{pool="loads"}', values: 80e9x20}
      - {series: 'memviz_recent_floor_in_use_bytes{pool="loads"}', values: 0+3e9x20}
      - {series: 'memviz_recent_peak_in_use_bytes{pool="loads"}', values: 3e9+3e9x20}
      - {series: 'memviz_allocations_total{pool="loads"}', values: 0+100x20}
      - {series: 'memviz_frees_total{pool="loads"}', values: 0+50x20}
    alert_rule_test:
      - alertname: MemvizOutOfMemoryPredicted
        eval_time: 19m
        exp_alerts:
          - exp_labels: {pool: steps, device: "cuda:0", severity: critical, pace: an hour}
            exp_annotations:
              summary: steps on cuda:0 will be full in about 30m 0s, if its floor keeps growing.
              description: *leak

  - name: slower leaks fire later, and a step never does
    interval: 1m
    input_series:
      - {series: 'memviz_ceiling_bytes{pool="hours", device="cuda:0"}', values: 80e9x60}
      - {series: 'memviz_recent_floor_in_use_bytes{pool="hours", device="cuda:0"}', values: 10e9+2e8x60}
      - {series: 'memviz_recent_peak_in_use_bytes{pool="hours", device="cuda:0"}', values: 32e9+2e8x60}
      - {series: 'memviz_ceiling_bytes{pool="days", device="cuda:0"}', values: 80e9x300}
      - {series: 'memviz_recent_floor_in_use_bytes{pool="days", device="cuda:0"}', values: 10e9+2e7x300}
      - {series: 'memviz_recent_peak_in_use_bytes{pool="days", device="cuda:0"}', values: 45.2e9+2e7x300}
      - {series: 'memviz_ceiling_bytes{pool="killed", pid="7"}', values: 80e9x300}
      - {series: 'memviz_recent_floor_in_use_bytes{pool="killed", pid="7"}', values: 10e9+2e7x280 15.6e9x19}
      - {series: 'memviz_recent_peak_in_use_bytes{pool="killed", pid="7"}', values: 45e9x300}
      - {series: 'memviz_published_timestamp_seconds{pid="7"}', values: 0+60x280 16800x19}
      - {series: 'memviz_ceiling_bytes{pool="loads"}', values: 80e9x300}
      - {series: 'memviz_recent_floor_in_use_bytes{pool="loads"}', values: 0x20 60e9x280}
      - {series: 'memviz_recent_peak_in_use_bytes{pool="loads"}', values: 0x20 79e9x280}
    alert_rule_test:
      - {alertname: MemvizOutOfMemoryPredicted, eval_time: 35m, exp_alerts: []}
      - alertname: MemvizOutOfMemoryPredicted
        eval_time: 60m
        exp_alerts:
          - exp_labels: {pool: hours, device: "cuda:0", severity: warning, pace: hours}
            exp_annotations:
              summary: hours on cuda:0 will be full in about 3h 0m 0s, if its floor keeps growing.
              description: *leak
      - alertname: MemvizOutOfMemoryPredicted
        eval_time: 300m
        exp_alerts:
          - exp_labels: {pool: days, device: "cuda:0", severity: warning, pace: days}
            exp_annotations:
              summary: days on cuda:0 will be full in about 1d 0h 0m 0s, if its floor keeps growing.
              description: *leak

  - name: fragmentation fires unless it is in one piece, is used at each peak, or has room
    interval: 1m
    input_series:
      - {series: 'memviz_ceiling_bytes{pool="torn", device="cuda:0"}', values: 80e9x20}
      - {series: 'memviz_reserved_bytes{pool="torn", device="cuda:0"}', values: 70e9x20}
      - {series: 'memviz_stranded_bytes{pool="torn", device="cuda:0"}', values: 35e9x20}
      - {series: 'memviz_largest_free_bytes{pool="torn", device="cuda:0"}', values: 1e9x20}
      - {series: 'memviz_recent_peak_in_use_bytes{pool="torn", device="cuda:0"}', values: 40e9x20}
      - {series: 'memviz_ceiling_bytes{pool="one piece"}', values: 80e9x20}
      - {series: 'memviz_reserved_bytes{pool="one piece"}', values: 70e9x20}
      - {series: 'memviz_stranded_bytes{pool="one piece"}', values: 35e9x20}
      - {series: 'memviz_largest_free_bytes{pool="one piece"}', values: 30e9x20}
      - {series: 'memviz_recent_peak_in_use_bytes{pool="one piece"}', values: 40e9x20}
      - {series: 'memviz_ceiling_bytes{pool="used"}', values: 80e9x20}
      - {series: 'memviz_reserved_bytes{pool="used"}', values: 70e9x20}
      - {series: 'memviz_stranded_bytes{pool="used"}', values: 35e9x20}
      - {series: 'memviz_largest_free_bytes{pool="used"}', values: 1e9x20}
      - {series: 'memviz_recent_peak_in_use_bytes{pool="used"}', values: 66e9x20}
      - {series: 'memviz_ceiling_bytes{pool="roomy"}', values: 80e9x20}
      - {series: 'memviz_reserved_bytes{pool="roomy"}', values: 7e9x20}
      - {series: 'memviz_stranded_bytes{pool="roomy"}', values: 3.5e9x20}
      - {series: 'memviz_largest_free_bytes{pool="roomy"}', values: 1e8x20}
      - {series: 'memviz_recent_peak_in_use_bytes{pool="roomy"}', values: 4e9x20}
      - {series: 'memviz_ceiling_bytes{pool="killed", pid="7"}', values: 80e9x20}
      - {series: 'memviz_reserved_bytes{pool="killed", pid="7"}', values: 70e9x20}
      - {series: 'memviz_stranded_bytes{pool="killed", pid="7"}', values: 35e9x20}
      - {series: 'memviz_largest_free_bytes{pool="killed", pid="7"}', values: 1e9x20}
      - {series: 'memviz_recent_peak_in_use_bytes{pool="killed", pid="7"}', values: 40e9x20}
      - {series: 'memviz_published_timestamp_seconds{pid="7"}', values: 0x20}
    alert_rule_test:
      - {alertname: MemvizHeavyFragmentation, eval_time: 10m, exp_alerts: []}
      - alertname: MemvizHeavyFragmentation
        eval_time: 20m
        exp_alerts:
          - exp_labels: {pool: torn, device: "cuda:0", severity: warning}
            exp_annotations:
              summary: 50% of torn on cuda:0 is stranded beside live blocks, so a large request may fail.
              description: >-
                Record a run with `memviz run -o run.memviz`. Then `memviz whatif run.memviz` gives the
                setting that helps, which for PyTorch is often expandable_segments:True.

  - name: a failure fires for ten minutes, also if the process then dies or is first seen with it
    interval: 1m
    input_series:
      - {series: 'memviz_failures_total{pool="dies", device="cuda:0"}', values: 0x20 1 stale}
      - {series: 'memviz_failures_total{pool="new", device="cuda:0"}', values: _x21 1x30}
      - {series: 'memviz_failures_total{pool="well", device="cuda:0"}', values: 0x50}
      - {series: 'memviz_failures_total{pool="misses a scrape"}', values: 1x23 stale 1x30}
    alert_rule_test:
      - {alertname: MemvizAllocationFailures, eval_time: 19m, exp_alerts: []}
      - alertname: MemvizAllocationFailures
        eval_time: 25m
        exp_alerts:
          - exp_labels: {pool: dies, device: "cuda:0", severity: critical}
            exp_annotations:
              summary: dies on cuda:0 has run out of memory.
              description: &failure >-
                Look for "memviz: out of memory" in the job's log. It says whether the memory was full
                or fragmented, which lines held it, and what to change.
          - exp_labels: {pool: new, device: "cuda:0", severity: critical}
            exp_annotations: {summary: "new on cuda:0 has run out of memory.", description: *failure}
      - {alertname: MemvizAllocationFailures, eval_time: 34m, exp_alerts: []}

  - name: forced flushes fire when they go on, and the user's own do not
    interval: 1m
    input_series:
      - {series: 'memviz_retries_total{pool="pytorch", device="cuda:0"}', values: 0+30x20}
      - {series: 'memviz_forced_flushes_total{pool="pytorch", device="cuda:0"}', values: 0+30x20}
      - {series: 'memviz_forced_flushes_total{pool="warms up"}', values: 0 100x19}
      - {series: 'memviz_flushes_total{pool="tidy"}', values: 0+600x20}
    alert_rule_test:
      - {alertname: MemvizFlushThrash, eval_time: 5m, exp_alerts: []}
      - alertname: MemvizFlushThrash
        eval_time: 20m
        exp_alerts:
          - exp_labels: {pool: pytorch, device: "cuda:0", severity: warning}
            exp_annotations:
              summary: pytorch on cuda:0 empties its cache 30 times a minute for want of room, which slows the job.
              description: >-
                Lower the batch size or raise the pool's limit. Or record a run with
                `memviz run -o run.memviz`, and `memviz whatif run.memviz` finds a setting that fits.

  - name: ping-pong fires, and a job that only uploads and reads back does not
    interval: 1m
    input_series:
      - {series: 'memviz_synced_copy_seconds_total{pid="1", direction="to_host"}', values: 0+6x20}
      - {series: 'memviz_synced_copy_seconds_total{pid="1", direction="to_device"}', values: 0+6x20}
      - {series: 'memviz_synced_copies_total{pid="1", direction="to_device"}', values: 0+600x20}
      - {series: 'memviz_synced_transitions_total{pid="1", from="HEAD_AT_GPU", to="HEAD_AT_CPU"}', values: 0+600x20}
      - {series: 'memviz_synced_copy_seconds_total{pid="2", direction="to_device"}', values: 0+20x20}
      - {series: 'memviz_synced_copies_total{pid="2", direction="to_device"}', values: 0+600x20}
      - {series: 'memviz_synced_transitions_total{pid="2", from="HEAD_AT_GPU", to="SYNCED"}', values: 0+600x20}
    alert_rule_test:
      - {alertname: MemvizPingPong, eval_time: 5m, exp_alerts: []}
      - alertname: MemvizPingPong
        eval_time: 20m
        exp_alerts:
          - exp_labels: {pid: "1", severity: warning}
            exp_annotations:
              summary: Synced buffers go back and forth between host and device, and copies take 20% of the time.
              description: >-
                Where the code only reads a buffer, call cpu_data() and not mutable_cpu_data(). The
                summary of `memviz run` names the buffer and the line.

  - name: one rank of four fires, and neither one of two nor a small difference does
    interval: 1m
    input_series:
      - {series: 'memviz_recent_peak_in_use_bytes{job_id="a", pool="pytorch", rank="0"}', values: 17179869184x20}
      - {series: 'memviz_recent_peak_in_use_bytes{job_id="a", pool="pytorch", rank="1"}', values: 17179869184x20}
      - {series: 'memviz_recent_peak_in_use_bytes{job_id="a", pool="pytorch", rank="2"}', values: 25769803776x20}
      - {series: 'memviz_recent_peak_in_use_bytes{job_id="a", pool="pytorch", rank="3"}', values: 16e9x20}
      - {series: 'memviz_recent_peak_in_use_bytes{job_id="b", pool="pytorch", rank="0"}', values: 10e9x20}
      - {series: 'memviz_recent_peak_in_use_bytes{job_id="b", pool="pytorch", rank="1"}', values: 70e9x20}
      - {series: 'memviz_recent_peak_in_use_bytes{job_id="a", pool="pinned", rank="0"}', values: 9e7x20}
      - {series: 'memviz_recent_peak_in_use_bytes{job_id="a", pool="pinned", rank="1"}', values: 1e6x20}
      - {series: 'memviz_recent_peak_in_use_bytes{job_id="a", pool="pinned", rank="2"}', values: 1e6x20}
    alert_rule_test:
      - {alertname: MemvizRankUnlikeTheRest, eval_time: 10m, exp_alerts: []}
      - alertname: MemvizRankUnlikeTheRest
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job_id: a, pool: pytorch, rank: "2", severity: warning}
            exp_annotations:
              summary: Rank 2 of a is 8GiB from the median rank in pytorch.
              description: >-
                Record the job with `memviz run -o FOLDER/run.memviz`, and `memviz summary FOLDER` names
                the lines that differ. Silence this for a job whose ranks do different work.

  - name: a killed process fires for half an hour, and one that ends or never began does not
    interval: 1m
    input_series:
      - {series: 'up{job="memviz", host="killed"}', values: 1x5 0x60}
      - {series: 'up{job="memviz", host="ends"}', values: 1x5 0 stale}
      - {series: 'up{job="memviz", host="idle"}', values: 0x60}
      - {series: 'memviz_published_timestamp_seconds{host="pushed"}', values: 0+60x5 300x60}
      - {series: 'memviz_published_timestamp_seconds{host="pool", worker="true"}', values: 0x60}
      - {series: 'memviz_published_timestamp_seconds{host="pushes"}', values: 0+60x60}
    alert_rule_test:
      - {alertname: MemvizProcessLost, eval_time: 5m, exp_alerts: []}
      - alertname: MemvizProcessLost
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: memviz, host: killed, severity: info}
            exp_annotations:
              summary: A process on killed has stopped reporting.
              description: &lost >-
                It ran out of memory, was killed, or hangs while holding the GIL. Look at the end of
                its log, and for the kernel's OOM killer in dmesg.
          - exp_labels: {host: pushed, severity: info}
            exp_annotations: {summary: A process on pushed has stopped reporting., description: *lost}
      - {alertname: MemvizProcessLost, eval_time: 50m, exp_alerts: []}
