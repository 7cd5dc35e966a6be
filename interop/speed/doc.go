// Package speed measures kauri beside real Kafka, each in a process of its own,
// on the same cores, disk and client. It needs Linux:
//
//	interop/run ./speed -v -measure
package speed
