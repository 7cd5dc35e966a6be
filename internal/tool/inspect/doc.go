// Package inspect reads logs for logdump. It changes no byte, takes no lock, and goes on
// past damage where package partition would refuse to.
//
// [Find] turns a path into the logs under it, and [Open] surveys one: it reads the mark,
// the segment list and the file sizes, but no batch. From there:
//
//   - A [Reader] walks the batches within some [Bounds], and can follow a live log.
//   - [Verify] reads everything, and holds the indexes against the batches.
//   - [Diff] compares two copies of a log.
//
// A log in a Set is read with the journal's entries laid over its last segment, and must
// reach as far as the Set has seen it reach. [journal.Owed] has both.
//
// Damage is a [Fault]. A torn tail is none, and [manifest.TailRule] draws that line for
// this package as it does for partition.Open.
//
// A writer may be at work meanwhile, under the rules of [manifest.Dir.Look]. Batches are
// read long after the survey, so a fault in a file that has changed since counts only if a
// fresh survey finds it again.
package inspect
