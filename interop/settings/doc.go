// Package settings holds tests of kauri's settings against several releases of
// Kafka: their definitions, and what their MirrorMaker 2 copies. Under -short it
// uses only the jars that interop/run has fetched.
package settings
