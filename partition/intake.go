package partition

import (
	"fmt"
	"sync/atomic"

	"github.com/kauri/kauri/record"
)

// intake checks and sizes what is appended. It needs no lock, so that work is
// spread over the callers and is done before any of them enters the queue.
type intake struct {
	codec         record.Codec
	maxBytes      int         // [Options.MaxBatchBytes]
	trustsRecords bool        // [Options.NoRecordCheck]
	needsKeys     atomic.Bool // the log is compacted
}

// measure checks records, and fills in a's span, bytes and newest. now, in Unix
// milliseconds, dates the records that have no timestamp.
func (in *intake) measure(a *arrival, records []record.Record, now int64) error {
	size := int64(record.HeaderSize)
	a.span, a.newest = int64(len(records)), record.NoTimestamp
	for i := range records {
		r := &records[i]
		size += int64(record.MaxSize(r))
		millis := now
		if !r.Timestamp.IsZero() {
			var ok bool
			if millis, ok = millisOf(r.Timestamp); !ok {
				return fmt.Errorf("record %d is dated %v, and Kafka's format has no time before 1970 or 2^63 ms after", i, r.Timestamp)
			}
		}
		a.newest = max(a.newest, millis)
		if r.Key == nil && in.needsKeys.Load() {
			return fmt.Errorf("record %d: %w", i, ErrNoKey)
		}
	}
	a.bytes = in.storedSize(size)
	if a.bytes <= int64(in.maxBytes) || len(records) == 0 {
		return nil
	}
	// The quick estimate is an upper bound, and must not refuse records that fit.
	a.bytes = in.storedSize(exactSize(records, now, in.maxBytes))
	return in.checkSize(a.bytes)
}

// storedSize bounds a batch after compression, which adds a little to bytes
// that do not compress.
func (in *intake) storedSize(plain int64) int64 {
	if in.codec == record.None {
		return plain
	}
	return plain + plain/256 + 64
}

func (in *intake) checkSize(bytes int64) error {
	if bytes > int64(in.maxBytes) {
		return fmt.Errorf("%w (MaxBatchBytes)", &TooLargeError{Bytes: bytes, Limit: int64(in.maxBytes)})
	}
	return nil
}

// exactSize returns the size of the records' batch, or some size over limit.
func exactSize(records []record.Record, now int64, limit int) int64 {
	var payload int64
	for i := range records {
		payload += int64(len(records[i].Key) + len(records[i].Value))
		for _, header := range records[i].Headers {
			payload += int64(len(header.Key) + len(header.Value))
		}
	}
	if payload > int64(limit) {
		return payload
	}
	var batch record.Builder
	batch.Reset(nil, 0, record.Options{})
	for i := 0; i < len(records) && batch.Size() <= limit; i++ {
		batch.Add(&records[i], now)
	}
	return int64(batch.Size())
}

// checkBatch checks a batch that the caller has encoded.
func (in *intake) checkBatch(batch record.Batch) error {
	if err := in.checkSize(int64(len(batch))); err != nil {
		return err
	}
	if !in.trustsRecords {
		return batch.Validate(in.maxBytes)
	}
	size, err := record.SizeOf(batch)
	if err == nil && size != len(batch) {
		err = fmt.Errorf("%w: the batch claims %d bytes, and has %d", ErrCorrupt, size, len(batch))
	}
	return err
}

// checkProduced is checkBatch for a batch that is yet to get its offsets.
func (in *intake) checkProduced(batch record.Batch) error {
	if err := in.checkBatch(batch); err != nil {
		return err
	}
	if batch.Magic() < 2 {
		return fmt.Errorf("a batch of format v%d cannot be given new offsets", batch.Magic())
	}
	if in.trustsRecords || batch.Control() || !in.needsKeys.Load() {
		return nil
	}
	for r, err := range batch.Records(in.maxBytes) {
		if err != nil {
			return err
		}
		if r.Key == nil {
			return ErrNoKey
		}
	}
	return nil
}

// firstOffset returns a batch's first offset. It must look inside a compressed
// message of format v0 or v1, whose header has only the last offset.
func firstOffset(batch record.Batch, limit int) (int64, error) {
	if batch.Magic() < 2 {
		for r, err := range batch.Records(limit) {
			return r.Offset, err
		}
	}
	return batch.BaseOffset(), nil
}
