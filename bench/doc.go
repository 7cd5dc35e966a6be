// Package bench holds kauri's benchmarks and no code of its own:
//
//	go test -bench . ./bench
//	go test -bench Reopen ./bench -reopen-mib 10240
//
// They write under the temporary directory, so point TMPDIR at the disk to be
// measured. None keeps more than about 512 MiB there unless a flag asks for it.
// Reads are served by the page cache. The module in peers compares other logs.
package bench
