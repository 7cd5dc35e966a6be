// Package differential sends the same requests to Apache Kafka and to kauri, and
// compares the answers. It has only tests; run them with interop/run.
package differential
