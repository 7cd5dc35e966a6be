// Package interop tests kauri with Apache Kafka as the oracle. It has only
// tests: start them with the script named run. docs/interop.md says what they
// check.
package interop
