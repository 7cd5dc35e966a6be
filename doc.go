// Package kauri is the root of a durable log in Kafka's file format. It holds
// no code: programs import [github.com/kauri/kauri/partition].
package kauri
