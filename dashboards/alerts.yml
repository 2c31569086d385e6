# Alert rules for memviz. docs/clusters.md explains them, and alerts_test.yml tests them.
groups:
  - name: memviz
    rules:
      # The floor must rise in every look back for about three times its length, so that a single
      # step does not count. The two quick rules leave out a pool that frees little of what it
      # allocates, as when a model is being loaded. The value is the seconds left at that pace.
      - alert: MemvizOutOfMemoryPredicted
        expr: |
          60 * (memviz_ceiling_bytes - memviz_recent_peak_in_use_bytes)
            / (memviz_recent_floor_in_use_bytes - memviz_recent_floor_in_use_bytes offset 1m > 0)
          < 30 * 60
          unless rate(memviz_frees_total[1m]) <= 0.6 * rate(memviz_allocations_total[1m])
        for: 3m
        labels: {severity: critical, pace: minutes}
        annotations: &leak
          summary: >-
            {{ $labels.pool }} on {{ $labels.device }} will be full in about
            {{ $value | humanizeDuration }}, if its floor keeps growing.
          description: >-
            Save a checkpoint now. To find the line that keeps the memory, run the job with
            `memviz run -o run.memviz`, and then `memviz summary run.memviz`.
      - alert: MemvizOutOfMemoryPredicted
        expr: |
          300 * (memviz_ceiling_bytes - memviz_recent_peak_in_use_bytes)
            / (memviz_recent_floor_in_use_bytes - memviz_recent_floor_in_use_bytes offset 5m > 0)
          < 3600
          unless rate(memviz_frees_total[5m]) <= 0.6 * rate(memviz_allocations_total[5m])
        for: 12m
        labels: {severity: critical, pace: an hour}
        annotations: *leak
      - alert: MemvizOutOfMemoryPredicted
        expr: |
          600 * (memviz_ceiling_bytes - memviz_recent_peak_in_use_bytes)
            / (
              min_over_time(memviz_recent_floor_in_use_bytes[10m])
              - min_over_time(memviz_recent_floor_in_use_bytes[10m] offset 10m) > 0
            )
          < 6 * 3600
          unless on (host, pod, pid) time() - memviz_published_timestamp_seconds > 180
        for: 30m
        labels: {severity: warning, pace: hours}
        annotations: *leak
      - alert: MemvizOutOfMemoryPredicted
        expr: |
          3600 * (memviz_ceiling_bytes - memviz_recent_peak_in_use_bytes)
            / (
              min_over_time(memviz_recent_floor_in_use_bytes[60m])
              - min_over_time(memviz_recent_floor_in_use_bytes[60m] offset 60m) > 0
            )
          < 48 * 3600
          unless on (host, pod, pid) time() - memviz_published_timestamp_seconds > 180
        for: 180m
        labels: {severity: warning, pace: days}
        annotations: *leak

      # Memory that is stranded only between steps, or that lies in one piece, does no harm.
      - alert: MemvizHeavyFragmentation
        expr: |
          memviz_stranded_bytes / memviz_reserved_bytes > 0.25
          and memviz_recent_peak_in_use_bytes < 0.75 * memviz_reserved_bytes
          and memviz_largest_free_bytes < 0.5 * memviz_stranded_bytes
          and memviz_reserved_bytes > 0.5 * memviz_ceiling_bytes
          unless on (host, pod, pid) time() - memviz_published_timestamp_seconds > 180
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of {{ $labels.pool }} on {{ $labels.device }} is
            stranded beside live blocks, so a large request may fail.
          description: >-
            Record a run with `memviz run -o run.memviz`. Then `memviz whatif run.memviz` gives the
            setting that helps, which for PyTorch is often expandable_segments:True.

      # The second part is for a process that had failed before it was first seen.
      - alert: MemvizAllocationFailures
        expr: |
          increase(memviz_failures_total[10m]) > 0
          or (
            max_over_time(memviz_failures_total[10m]) > 0
            unless max_over_time(memviz_failures_total[60m] offset 10m)
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pool }} on {{ $labels.device }} has run out of memory."
          description: >-
            Look for "memviz: out of memory" in the job's log. It says whether the memory was full
            or fragmented, which lines held it, and what to change.

      - alert: MemvizFlushThrash
        expr: |
          60 * rate(memviz_retries_total[5m]) > 6 or 60 * rate(memviz_forced_flushes_total[5m]) > 6
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.pool }} on {{ $labels.device }} empties its cache {{ $value | humanize }}
            times a minute for want of room, which slows the job.
          description: >-
            Lower the batch size or raise the pool's limit. Or record a run with
            `memviz run -o run.memviz`, and `memviz whatif run.memviz` finds a setting that fits.

      - alert: MemvizPingPong
        expr: |
          sum without (direction) (rate(memviz_synced_copy_seconds_total[5m])) > 0.05
          and sum without (from, to) (
            rate(memviz_synced_transitions_total{from="HEAD_AT_GPU", to="HEAD_AT_CPU"}[5m])
          ) > 0.1
          and sum without (direction) (rate(memviz_synced_copies_total{direction="to_device"}[5m]))
            > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Synced buffers go back and forth between host and device, and copies take
            {{ $value | humanizePercentage }} of the time.
          description: >-
            Where the code only reads a buffer, call cpu_data() and not mutable_cpu_data(). The
            summary of `memviz run` names the buffer and the line.

      # A rank counts with its fullest process and device.
      - record: rank:memviz_recent_peak_in_use_bytes:max
        expr: |
          max by (job_id, pool, rank, host) (
            memviz_recent_peak_in_use_bytes{rank!=""}
            unless on (host, pod, pid) time() - memviz_published_timestamp_seconds > 180
          )
      - record: job_id:memviz_recent_peak_in_use_bytes:median
        expr: |
          quantile by (job_id, pool) (0.5, rank:memviz_recent_peak_in_use_bytes:max)
          and count by (job_id, pool) (rank:memviz_recent_peak_in_use_bytes:max) >= 3
      - alert: MemvizRankUnlikeTheRest
        expr: |
          abs(
            rank:memviz_recent_peak_in_use_bytes:max
            - on (job_id, pool) group_left () job_id:memviz_recent_peak_in_use_bytes:median
          ) > 256 * 1024 * 1024
          > on (job_id, pool) group_left () 0.25 * job_id:memviz_recent_peak_in_use_bytes:median
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Rank {{ $labels.rank }} of {{ $labels.job_id }} is {{ $value | humanize1024 }}B from
            the median rank in {{ $labels.pool }}.
          description: >-
            Record the job with `memviz run -o FOLDER/run.memviz`, and `memviz summary FOLDER` names
            the lines that differ. Silence this for a job whose ranks do different work.

      # A process that ends normally removes its target, its group and its textfile. A static target
      # is down whenever no job runs, and multiprocessing kills its workers, so neither counts.
      - alert: MemvizProcessLost
        expr: |
          (up{job="memviz"} == 0 and max_over_time(up{job="memviz"}[30m]) == 1)
          or (time() - memviz_published_timestamp_seconds{worker=""} > 180 < 1800)
        for: 1m
        labels: {severity: info}
        annotations:
          summary: A process on {{ $labels.host }} has stopped reporting.
          description: >-
            It ran out of memory, was killed, or hangs while holding the GIL. Look at the end of
            its log, and for the kernel's OOM killer in dmesg.
