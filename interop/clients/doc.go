// Package clients tests kauri's broker with unmodified Kafka clients. It has
// only tests: start them with interop/run. With -broker=kafka the same cases
// run on Apache Kafka, which shows that they ask for nothing that Kafka does
// not do. docs/clients.md says what they check.
package clients
