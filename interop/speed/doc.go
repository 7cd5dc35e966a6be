// Package speed measures kauri beside real Kafka, or beside another build of kauri,
// each in a process of its own, on the same cores, disk and client. It needs Linux:
//
//	interop/run ./speed -v -measure -only '^ready-made'
//	interop/run ./speed -v -measure -only '^partitions' -other /usr/local/bin/kauri
//	interop/run ./speed -v -measure -only '^acknowledgement' -alone -profiles /tmp/profiles
//
// allWorks lists what -only chooses from. Without -measure, a few works run at a tiny size.
package speed
