// Package bench holds kauri's benchmarks and no code of its own:
//
//	go test -bench . ./bench
//	go test -bench 'SequentialWrite|RandomWrite' ./bench
//	go test -bench Reopen ./bench -reopen-mib 10240 -disk-mib 12000
//
// They write under the temporary directory, so point TMPDIR at the disk to be
// measured. They keep at most 512 MiB there, or what -disk-mib allows. One that
// needs more is skipped, and -v shows what it needs. Reads are served by the page
// cache. The module in peers compares other logs.
package bench
