// Package rig is what the benchmarks and the comparison with other logs share:
// payloads, the raw baseline, and meters.
package rig

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

const (
	// MaxPayloadBytes bounds a payload.
	MaxPayloadBytes = 1 << 20
	// payloadCount is a prime, so that payloads of any size start at every
	// position before one repeats.
	payloadCount = 1048573
)

var noise = func() []byte {
	b := make([]byte, payloadCount+MaxPayloadBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}()

// Payload returns the incompressible value of record i, which must not be changed.
func Payload(i int64, size int) []byte {
	start := int(i * int64(size) % payloadCount)
	return noise[start : start+size : start+size]
}

// Check returns an error unless got is the value of record i.
func Check(i int64, size int, got []byte) error {
	if !bytes.Equal(got, Payload(i, size)) {
		return fmt.Errorf("record %d read back wrong", i)
	}
	return nil
}

// Stamp returns the time that Fill gives record i.
func Stamp(i int64) time.Time { return time.UnixMilli(1_700_000_000_000 + i) }

// Fill writes a new log of at least count records, perCall at a time, and closes it.
func Fill(dir string, opts partition.Options, count int64, size, perCall int) error {
	opts.NoSync = true
	log, err := partition.Open(dir, opts)
	if err != nil {
		return err
	}
	records := make([]record.Record, perCall)
	for next := int64(0); next < count; {
		for i := range records {
			records[i] = record.Record{Timestamp: Stamp(next), Value: Payload(next, size)}
			next++
		}
		if _, err := log.Append(records...); err != nil {
			_ = log.Close() // the first error says more
			return err
		}
	}
	return log.Close()
}
