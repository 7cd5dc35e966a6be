// Package backup is "kauri backup" and "kauri restore". [Take] copies a node's data directory, beside
// the node if that runs, and [Restore] makes a new cluster of one from the backups of one node or several.
//
// A backup is a directory with a copy of each replica's log, and the catalog, which has the metadata and
// says which copies count. The node takes no part, so each log is copied at a moment of its own. The rest
// of this comment is why a restore is consistent even so.
//
// # Transactions
//
// For each producer, a backup picks one moment, and the transactions that were decided by then count. The
// logs are copied later, so they have all the records of those. They may also have records and commit markers of
// later transactions, each only in the partitions that were copied late enough. A marker does not say which
// transaction it ends, so the two kinds are told apart by offset:
//
//  1. Read __transaction_state to its end.
//  2. Note the end offset of every partition. That is its cutoff.
//  3. Read on in __transaction_state. A producer that has neither decided a transaction meanwhile, nor begun
//     one after a decided one, was as step 1 found it at each of those offsets. So every marker below a cutoff
//     is of a transaction that counts, and every marker above it of one that does not. The one exception is a
//     transaction that step 1 found in PrepareCommit, whose records are all below the cutoffs.
//  4. For any other producer, repeat steps 2 and 3 with only the partitions that it has used meanwhile, which
//     gives it cutoffs of its own there. Reading an end is much quicker than a transaction, so this soon ends.
//
// At first step 4 takes in every producer that moves on, so that as a rule all share one moment.
//
// This needs no clock, and no producer epoch, which older clients keep from one transaction to the next. It
// needs only that a state is stored before anything acts on it, which holds for any replica that is in sync too.
//
// A restore commits that one exception, and aborts every other transaction that is open at its cutoff or begins
// later. It turns the markers that say otherwise, and appends those that are missing. Offsets that were committed
// in a transaction follow from the markers in __consumer_offsets. Each transactional id gets a new producer id, so
// that a producer which has outlived the old cluster cannot commit what the restore has aborted. A mirrored topic
// is left as it is, since its transactions are the source's.
//
// Aborting a committed transaction is sound only while compaction has not dropped older values in its favor. So the
// backup takes a snapshot of each compacted log as soon as it has the cutoffs. If compaction may have reached such
// a transaction in one of the copies even so, it picks new moments and copies what has changed since.
//
// # Committed offsets
//
// The copy of __consumer_offsets is of an earlier moment than the others. So whatever a consumer had read or
// written before a commit is in the backup too. A restore lowers any offset that lies beyond its log nonetheless,
// as when the copies are of several nodes, and removes those of partitions that it does not know.
//
// # Interruptions
//
// A run only stages its copies: each directory goes on opening as the earlier backup, and a log that has no copy
// yet gets a directory under another name. Replacing the catalog commits them all. Until the copies have been
// put in place after that, a restore finds each by the checksum that the catalog has for it.
package backup
