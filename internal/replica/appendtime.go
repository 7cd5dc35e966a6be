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
// The writer's lock guards it.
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

// note takes a batch of the log. A control marker was stamped by a broker, whatever its timestamp type.
func (c *appendClock) note(batch record.Batch) {
	if batch.LogAppendTime() || batch.Control() {
		c.newest = max(c.newest, batch.MaxTimestamp())
	}
}

// ofRetry returns the time of a retried batch's original, which is at an offset. It gives the
// newest time instead if the original is still on its way to the disk, or has been deleted.
func (c *appendClock) ofRetry(log *partition.Log, offset, now int64) (int64, error) {
	original, err := batchAt(log, offset)
	if original == nil {
		return cmp.Or(c.newest, now), err
	}
	return original.MaxTimestamp(), err
}
