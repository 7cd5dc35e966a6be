package replica

import (
	"encoding/binary"

	"github.com/kauri/kauri/record"
)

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
