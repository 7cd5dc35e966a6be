package replica

import (
	"cmp"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// An appendClock keeps a partition's LogAppendTime from going backwards. A batch is
// stamped when it arrives, and may be overtaken while it is checked. Also the machine's
// clock may be set back, or be behind that of the last leader.
//
// The replica's lock appending guards it.
type appendClock struct {
	newest int64 // Unix milliseconds
	// current says that newest covers the log. The log is read only once a batch is to be
	// stamped, which spares every other topic that read.
	current bool
}

// stamp gives a batch the time now, or that of the log's last batch if that is later.
func (c *appendClock) stamp(log *partition.Log, batch record.Batch, now int64) (millis int64, _ error) {
	if !c.current {
		last, err := batchAt(log, log.EndOffset()-1)
		if err != nil {
			return 0, err
		}
		if last != nil {
			c.note(last)
		}
		c.current = true
	}
	millis = max(now, c.newest)
	if !batch.LogAppendTime() || batch.MaxTimestamp() != millis {
		batch.SetMaxTimestamp(millis, true)
	}
	return millis, nil
}

// note takes a batch of the log. A marker's time is a broker's, with or without the flag.
func (c *appendClock) note(batch record.Batch) {
	if batch.LogAppendTime() || batch.Control() {
		c.newest = max(c.newest, batch.MaxTimestamp())
	}
}

// ofRetry returns the time of a retried batch's original, which is nil if it cannot be
// read: it is then still on its way to the disk, or has been deleted.
func (c *appendClock) ofRetry(original record.Batch, now int64) int64 {
	if original == nil {
		return cmp.Or(c.newest, now)
	}
	return original.MaxTimestamp()
}
