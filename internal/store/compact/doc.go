// Package compact makes the decisions of log compaction: when to run, which
// segments merge, and which records survive. It reads no clock and touches no
// file. Package partition gives it the facts and carries out its answers.
//
// The log is clean below the first dirty offset: compaction has seen every key
// there. A run cleans the log up to a limit, in these steps:
//
//  1. [Log] says whether a run is due, and what its limit is.
//  2. [Outcomes] learns which transactions below the limit were aborted.
//  3. A [Pass] maps each key to its newest offset, from the first dirty offset until
//     the limit or until the map is full. It then filters the log from its start to
//     that point. Passes repeat until the log is clean up to the limit.
//
// As in Kafka, a tombstone or control marker goes in two stages. The pass that drops
// the records which it ends stamps its batch with a delete horizon, delete.retention.ms
// ahead. A later pass drops it once that time has come. So a consumer that has read a
// record has that long to learn of its deletion or abort.
//
// The caller must make each group of segments durable before the next, oldest
// first. Two things then hold after any crash:
//
//   - Below the first dirty offset no key has two committed records.
//   - A tombstone or marker goes only after, or together with, all that it ends.
package compact
