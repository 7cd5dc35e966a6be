// Package mirror tests 'kauri mirror' against real Kafka. Every broker on either side is a process of
// its own, so that it can be killed, and the commands are run as an operator types them:
//
//	interop/run ./mirror -v
//
// With -short, only the tests with one node on each side run.
package mirror
