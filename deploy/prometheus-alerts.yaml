# Alert rules for kauri. Name this file under rule_files, and scrape each cluster as one job
# whose name begins with "kauri", every 15 s or more often. docs/monitoring.md has the rest.
#
# "critical" means that clients fail, or that a disk does. "warning" means that they may soon.
# A rolling restart fires nothing if each node is back within 5 minutes and all within 15.
groups:
  - name: kauri-cluster
    rules:
      - alert: KauriClusterUnreachable
        expr: max by (job) (up{job=~"kauri.*"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No node of {{ $labels.job }} answers.
          description: Start the nodes, or check the way from Prometheus to their metrics listeners.
      - alert: KauriNoController
        expr: min by (job) (max by (job, instance) (kauri_problem{kind=~"no-controller|not-serving"})) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No node of {{ $labels.job }} serves with a controller.
          description: No leader or ISR can change. Bring a majority of the voters back.
      - alert: KauriSplitCluster
        expr: max by (job) (kauri_problem{kind="split-cluster"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A recovery has split {{ $labels.job }} into two clusters, and both are up.
          description: Clients may write to either. Choose one and stop the other. 'kauri cluster status' names the nodes.
      - alert: KauriCleaningPaused
        expr: max by (job) (kauri_problem{kind="cleaning-paused"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Nothing expires or is compacted in {{ $labels.job }}, so its disks fill.
          description: A recovery pauses that. Check the topics' retention, and run 'kauri cluster resume-cleaning'.
      - alert: KauriNodeUnreachable
        expr: up{job=~"kauri.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: Its process, its machine or its network is down.
      - alert: KauriNodeNotReady
        expr: kauri_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready for clients."
          description: Its /readyz gives the reason.
      - alert: KauriNodesDown
        expr: max by (job) (kauri_nodes_down) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes of {{ $labels.job }} are down."
          description: "'kauri cluster status' names them. Drain and remove one that will not come back."

  # The first three fire once a disk has been so for a quarter of two minutes, also if it comes and goes.
  - name: kauri-disks
    rules:
      - alert: KauriDiskStalled
        expr: avg_over_time(kauri_problem{kind="disk-stalled"}[2m]) > 0.25
        labels: {severity: critical}
        annotations:
          summary: The disk of {{ $labels.instance }} hangs.
          description: Partitions without a replica elsewhere take no writes. See the kernel's log.
      - alert: KauriDiskFailing
        expr: avg_over_time(kauri_problem{kind="disk-failing"}[2m]) > 0.25
        labels: {severity: critical}
        annotations:
          summary: The disk of {{ $labels.instance }} returns errors.
          description: The node's log has the error. Mend or replace the disk.
      - alert: KauriDiskFull
        expr: avg_over_time(kauri_problem{kind="disk-full"}[2m]) > 0.25
        labels: {severity: critical}
        annotations:
          summary: The disk of {{ $labels.instance }} is full.
          description: The node refuses producers. Add space, lower a retention, or delete a topic.
      - alert: KauriDiskLow
        expr: kauri_problem{kind="disk-low"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ $labels.instance }} is nearly full.
          description: Add space, lower a retention, or delete a topic, before producers are refused.
      - alert: KauriDiskSlow
        expr: rate(kauri_sync_seconds_sum[2m]) / rate(kauri_sync_seconds_count[2m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A sync takes {{ $value | humanizeDuration }} on {{ $labels.instance }}.
          description: Every acknowledgement of its partitions waits for one.
      - alert: KauriReplicaDamaged
        # increase() would miss damage that a start finds before the first scrape.
        expr: kauri_damaged_replicas_total > 0 unless kauri_damaged_replicas_total == kauri_damaged_replicas_total offset 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has found a replica damaged or missing within the last hour."
          description: Its disk has returned wrong bytes, or lost a file. The node's log names the partition.

  - name: kauri-partitions
    rules:
      - alert: KauriPartitionsLeaderless
        expr: max by (job) (kauri_leaderless_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader."
          description: They can be neither written nor read. 'kauri cluster status' names them and their nodes.
      - alert: KauriPartitionsUnderMinISR
        expr: sum by (job) (kauri_under_min_isr_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} refuse acks=all."
          description: Too few replicas are in sync. 'kauri cluster status' names them and their nodes.
      - alert: KauriPartitionsUncommitted
        expr: kauri_uncommitted_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Records are not being committed in {{ $value }} partitions that {{ $labels.instance }} leads.
          description: Its disk or a follower holds them up, and producers time out.
      - alert: KauriReplicasOffline
        expr: kauri_offline_replicas > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use the files of {{ $value }} replicas."
          description: The node's log says why. A partition with no other replica can be neither written nor read.
      - alert: KauriPartitionsUnderReplicated
        expr: sum by (job) (kauri_under_replicated_partitions) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have a replica out of sync."
          description: One more failure may stop them.

  - name: kauri-clients
    rules:
      - alert: KauriServerErrors
        expr: sum by (job, instance, api, code) (rate(kauri_request_errors_total{code=~"KAFKA_STORAGE_ERROR|UNKNOWN_SERVER_ERROR"}[1m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps answering {{ $labels.api }} with {{ $labels.code }}."
          description: The fault is the broker's, and its log says more.
      - alert: KauriTransactionOpenLong
        # transaction.max.timeout.ms is 15 minutes by default. Raise this with it.
        expr: kauri_oldest_open_transaction_seconds > 20 * 60
        labels: {severity: critical}
        annotations:
          summary: A transaction has been open for {{ $value | humanizeDuration }} on {{ $labels.instance }}.
          description: Consumers with read_committed wait behind it. See 'kauri txn list --open'.
      - alert: KauriCertificateExpiring
        expr: kauri_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A certificate in {{ $labels.file }} on {{ $labels.instance }} has under 14 days left.
          description: Replace the file. The node needs no restart.
      - alert: KauriLoginsFailing
        expr: rate(kauri_failed_logins_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Logins keep failing at the listener {{ $labels.listener }} of {{ $labels.instance }}.
          description: The node's log has the clients' addresses.
      - alert: KauriRequestsDenied
        expr: sum by (job, instance) (rate(kauri_acl_denials_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The ACLs keep denying requests at {{ $labels.instance }}.
          description: The node's log has the principals and the resources.
