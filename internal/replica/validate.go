package replica

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/record"
)

// maxBadRecords bounds how many of a batch's records an error names.
const maxBadRecords = 100

// BadRecords refuses a batch because of some of its records.
type BadRecords struct {
	Code    *kerr.Error
	Records []BadRecord
}

// A BadRecord is a record's index in its batch, and what is wrong with the record.
type BadRecord struct {
	Index  int32
	Reason string
}

func (e *BadRecords) Unwrap() error { return e.Code }
func (e *BadRecords) Error() string {
	return fmt.Sprintf("record %d %s", e.Records[0].Index, e.Records[0].Reason)
}

// OneBatch checks that a Produce request's records are one batch of format v2.
func OneBatch(records []byte) (record.Batch, error) {
	if len(records) < record.PrefixSize {
		return nil, invalid("there is no batch")
	}
	size, err := record.SizeOf(records)
	switch batch := record.Batch(records); {
	case err != nil:
		return nil, kerrors.Refuse(kerr.CorruptMessage, "%v", err)
	case size > len(records):
		return nil, invalid("the batch claims %d bytes, and has %d", size, len(records))
	case batch.Magic() != 2:
		return nil, invalid("the batch has format v%d, and only v2 can be produced", batch.Magic())
	case size < len(records):
		return nil, invalid("%d bytes follow the one batch that a partition may get", len(records)-size)
	default:
		return batch, nil
	}
}

func invalid(format string, args ...any) error {
	return kerrors.Refuse(kerr.InvalidRecord, format, args...)
}

// validate checks a client's batch against the topic's settings, and returns it as the topic stores it.
func (m *Manager) validate(batch record.Batch, topic *settings.Topic, now int64) (record.Batch, error) {
	if err := checkSize(batch, topic); err != nil {
		return nil, err
	}
	if batch.Codec() != record.None || topic.Recompress {
		// A small batch may inflate to 64 MiB, so only a few are inflated at once.
		m.inflating <- struct{}{}
		defer func() { <-m.inflating }()
	}
	newest, err := checkRecords(batch, topic, now)
	if err == nil {
		err = checkDecompressed(batch, topic.MaxRecordBytes)
	}
	if err != nil {
		return nil, err
	}
	if topic.Recompress && topic.Codec != batch.Codec() {
		if batch, err = batch.Recompress(topic.Codec, record.DefaultLimit); err == nil {
			err = checkSize(batch, topic)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(batch) > topic.SegmentBytes {
		return nil, kerrors.Refuse(kerr.RecordListTooLarge, "the batch has %d bytes, and segment.bytes is %d", len(batch), topic.SegmentBytes)
	}
	if topic.LogAppendTime {
		batch.SetMaxTimestamp(now, true)
	} else if newest != batch.MaxTimestamp() {
		batch.SetMaxTimestamp(newest, false)
	}
	return batch, nil
}

func checkSize(batch record.Batch, topic *settings.Topic) error {
	if limit := min(topic.MaxMessageBytes, record.DefaultLimit); len(batch) > limit {
		return kerrors.Refuse(kerr.MessageTooLarge, "the batch has %d bytes, and max.message.bytes allows %d", len(batch), limit)
	}
	return nil
}

func checkHeader(batch record.Batch) error {
	_, hasHorizon := batch.DeleteHorizon()
	switch from := batch.Producer(); {
	case batch.BaseOffset() != 0:
		return invalid("the batch starts at offset %d, not 0", batch.BaseOffset())
	case batch.Count() < 1 || int64(batch.Count()) != batch.LastOffset()+1:
		return invalid("the batch counts %d records in %d offsets", batch.Count(), batch.LastOffset()+1)
	case batch.Control() || hasHorizon:
		return invalid("the batch has a flag that only a broker may set")
	case from.ID >= 0 && (from.BaseSequence < 0 || from.Epoch < 0):
		return invalid("producer %d has a negative sequence or epoch", from.ID)
	case from.ID < 0 && batch.Transactional():
		return invalid("the batch is transactional and has no producer")
	}
	return nil
}

// checkRecords checks the header, the CRC and each record, and returns the largest timestamp.
func checkRecords(batch record.Batch, topic *settings.Topic, now int64) (newest int64, err error) {
	if err := checkHeader(batch); err != nil {
		return 0, corruptOr(batch, err)
	}
	if batch.LogAppendTime() && !topic.LogAppendTime {
		// Only the broker may set LogAppendTime. Clearing it makes a new CRC, so the old CRC is checked first.
		if err := corruptOr(batch, nil); err != nil {
			return 0, err
		}
		batch.SetMaxTimestamp(batch.MaxTimestamp(), false)
	}
	bad := BadRecords{Code: kerr.InvalidRecord}
	refuse := func(offset int64, reason string) {
		if len(bad.Records) < maxBadRecords {
			bad.Records = append(bad.Records, BadRecord{int32(offset), reason})
		}
	}
	earliest, latest := now-topic.MaxPast.Milliseconds(), now+topic.MaxFuture.Milliseconds()
	newest = record.NoTimestamp
	err = batch.Walk(record.DefaultLimit, func(offset, millis int64, key []byte) {
		newest = max(newest, millis)
		switch {
		case key == nil && topic.Compact:
			refuse(offset, "has no key, which a compacted topic needs")
		case topic.LogAppendTime || millis == record.NoTimestamp:
		case millis < earliest && topic.MaxPast != settings.Forever, millis > latest && topic.MaxFuture != settings.Forever:
			bad.Code = kerr.InvalidTimestamp
			refuse(offset, "is dated "+time.UnixMilli(millis).UTC().Format(time.RFC3339)+", too far from the broker's time")
		}
	})
	switch {
	case errors.Is(err, record.ErrTooLarge):
		return 0, kerrors.Refuse(kerr.MessageTooLarge, "%v", err)
	case err != nil:
		return 0, corruptOr(batch, invalid("%v", err))
	case bad.Records != nil:
		return 0, new(bad)
	}
	return newest, nil
}

// corruptOr returns the retriable CORRUPT_MESSAGE if the batch's CRC fails, since the batch was then
// damaged in transit. Otherwise it returns the given error.
func corruptOr(batch record.Batch, otherwise error) error {
	if err := batch.CheckCRC(); err != nil {
		return kerrors.Refuse(kerr.CorruptMessage, "%v", err)
	}
	return otherwise
}

// checkDecompressed enforces max.decompressed.message.bytes on a batch whose records
// are known to be sound. As in Kafka, it bounds the length that each record of a
// compressed batch declares.
func checkDecompressed(batch record.Batch, limit int) error {
	// No whole batch may inflate beyond the default limit, so by default nothing is inflated twice.
	if batch.Codec() == record.None || limit >= record.DefaultLimit {
		return nil
	}
	plain, err := batch.Recompress(record.None, record.DefaultLimit)
	if err != nil {
		return err
	}
	for records := plain[record.HeaderSize:]; len(records) > 0; {
		length, lengthBytes := binary.Varint(records)
		if length > int64(limit) {
			return invalid("a record has %d bytes once decompressed, and max.decompressed.message.bytes allows %d", length, limit)
		}
		records = records[lengthBytes+int(length):]
	}
	return nil
}
