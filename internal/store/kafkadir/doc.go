// Package kafkadir reads and writes the files that Kafka keeps beside its segments:
// producer snapshots, leader-epoch-checkpoint, partition.metadata, and the offset
// checkpoints of a log directory.
//
// Kafka trusts these files without checking them against the log. So whenever kauri changes
// a log, it leaves each of them either right or absent.
package kafkadir
