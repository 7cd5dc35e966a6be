// Package journal lets the logs under one directory share their syncs.
//
// An append always goes to its log's segment. If it is small and other logs are syncing too, it
// is also copied to the journal, and one sync there makes the appends of all those logs durable.
// The segments are synced much later, by a checkpoint. After a power cut, recovery reads a
// segment with the journal's copies laid over it; see [Owed].
//
// The journal is only a shortcut. Whenever it cannot take an append, because it is full, not
// ready or has failed, the log syncs its own segment instead.
//
// # Files
//
// They lie beside the logs' directories. docs/format.md has their bytes.
//
//   - The ring, kauri.journal.0 to .7, holds frames of entries. A frame is one write and one sync,
//     and an entry is one group of one log.
//   - The journal's mark, kauri.journal.mark, says how much of the ring is durable. Like a log's
//     mark it is not synced, and so is a lower bound. Its lock shows a [Finder] that the writer is alive.
//   - The table, kauri.journal, says where the ring starts, and has a row for each log. It is
//     replaced whole, which commits every change other than an append.
//   - A saved file, kauri.journal.TOKEN.saved, holds the entries of a log that had failed or was
//     not open when their space in the ring was needed.
//
// # Runs
//
// A run is one use of the ring. Its positions count up from 0 and wrap around the files. Every
// checksum covers the position and the run's random salt, so neither an old entry nor a record's
// value can pass for a new entry. A run begins when logs compete for the disk. It ends when they
// have been quiet for some seconds, at Close, or after a failure or a crash. No run is ever continued.
//
// # Dependence
//
// A log's directory lacks records for as long as they are only in the journal, so the log's mark
// must say so. It names a random token, which stands for this one dependence:
//
//  1. The table is committed with the token in the log's row.
//  2. The log commits the token in its mark.
//  3. Entries with that token are written and acknowledged.
//  4. The log syncs its segment, and commits its mark without the token.
//
// Recovery ends with step 4 too. So an entry is replayed only into the directory that it came
// from, and never after that directory has been recovered, repaired or replaced.
//
// These things always hold:
//
//   - An entry is written only once all earlier bytes of its log are durable, here or in the segment.
//   - For one token, count of cuts and segment, a position always holds the same bytes. So replay
//     can be repeated, and cannot undo a truncation.
//   - The ring's start moves past an entry only once its segment is synced or the entry is saved.
//   - A log is never shorter than its row and its entries say. If it is, that is damage.
package journal
