// Package speed measures kauri beside real Kafka, or beside another build of kauri,
// each in a process of its own, on the same cores, disk and client. It needs Linux:
//
//	interop/run ./speed -v -measure -only '^ready-made'
//	interop/run ./speed -v -measure -only '^partitions' -other /usr/local/bin/kauri
//	interop/run ./speed -v -measure -only '^acknowledgement' -alone -profiles /tmp/profiles
//
// allWorks lists what -only chooses from. Without -measure, a few works run at a tiny size.
//
// The section "mirror" times the first copy of a topic beside MirrorMaker 2, and runs only when -only chooses it:
//
//	interop/run ./speed -v -measure -only '^mirror' -rounds 1
//
// The section "sick" measures the pause in acknowledgements when disks are slow, hung, failing or full:
//
//	interop/run ./speed -v -measure -only sick
//
// It runs only when -only chooses it. It needs strace, mkfs.ext4, and the rights to attach to a process
// and to mount a loop device, and skips the works for which one is lacking. A run that is killed may
// leave a file system mounted in its temporary directory.
package speed
