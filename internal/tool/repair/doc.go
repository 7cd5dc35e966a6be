// Package repair mends a partition directory that will not open or read. docs/repair.md
// says what it does for each fault.
//
// These things always hold:
//
//   - A batch is kept only if its CRC holds, its records decode, and nothing contradicts
//     its offsets.
//   - No aborted record becomes visible to read_committed, and no transaction that had
//     ended is left open.
//   - The plan names every acknowledged record that is lost, or the offset from which some may be.
//   - A half-repaired log does not open, and the originals are saved before anything
//     changes.
//   - Memory grows with the largest batch and the largest index, not with the log.
//
// # Planning
//
// [Prepare] decides everything and writes nothing. A planner lists the segments
// (gather.go), lays a Set's journal over the last (journal.go), and then for each of them,
// oldest first (examine.go):
//
//  1. A walker divides the file into stretches, each either a run of sound batches or
//     damaged bytes (walk.go, salvage.go).
//  2. A placer decides which runs stand at their true offsets, since no CRC covers those
//     (place.go).
//  3. The runs that are kept become pieces of an output, a segment of the repaired log
//     (output.go). The offsets of the rest are lost (loss.go).
//
// Meanwhile a tracker works out how each transaction that was open at a loss ended
// (transactions.go, evidence.go). If some need new control markers (restore.go), a second
// pass plans the outputs again with those markers in place (marker.go). Last, the outputs
// are turned into a list of changes to files (changes.go).
//
// # Applying
//
// [Plan.Apply] goes in four steps (apply.go):
//
//  1. It copies each file that will change to the backup, with a script that undoes the
//     repair (backup.go).
//  2. It writes each new file beside the old one, under a staged name (stage.go).
//  3. It renames a plan file over the mark (planfile.go). This is the commit: from here the
//     log does not open, and another repair finishes the same changes.
//  4. It renames the staged files into place, the mark last.
package repair
