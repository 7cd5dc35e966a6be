package importer

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// expiryLeeway is far more than a running Kafka takes to notice that a segment has expired.
const expiryLeeway = 24 * time.Hour

// defaultRetention returns the retention time of a topic with these settings of its own, if that
// time comes from the brokers' settings or Kafka's default. It returns 0 if the time is unlimited,
// or the topic or --set gives it.
func (p *Plan) defaultRetention(own settings.Values) time.Duration {
	_, hasOwn := own["retention.ms"]
	_, isChosen := settings.GivenDefaults(p.config.Set, nil).Winner("log.retention.ms")
	inForce, err := p.resolveTopic(own)
	if hasOwn || isChosen || err != nil || !inForce.Delete {
		return 0
	}
	return max(inForce.RetentionAge, 0)
}

// checkRetention refuses a retention that Kafka cannot have run with, because under it Kafka would
// have deleted a segment that is still there. The --config files are then incomplete, and kauri's
// first start would delete that segment.
func (r *kafkaReplica) checkRetention(retention time.Duration) error {
	oldest := slices.IndexFunc(r.files, holdsRecords)
	// Kafka writes this file every minute, so its time says until when Kafka ran.
	checkpoint, err := r.from.FS.Stat(r.from.File(kafkadir.RecoveryPointName))
	if retention == 0 || oldest < 0 || err != nil {
		return nil
	}
	base, _, _ := segment.ParseName(r.files[oldest].name)
	return kraft.ReadBatches(r.dir(), manifest.LogName(base), base, func(batches *segment.Reader) error {
		if !allOlderThan(batches, checkpoint.ModTime.Add(-retention).Add(-expiryLeeway)) {
			return nil
		}
		return fmt.Errorf("%s has records that Kafka kept, and that the retention of these --config files, %d ms, would delete at once. %s; "+
			"or choose with --set log.retention.ms=VALUE, where -1 keeps all", r.dir().Path, retention.Milliseconds(), overrideAdvice)
	})
}

// allOlderThan is false for a damaged segment, which is reported when it is copied.
func allOlderThan(batches *segment.Reader, limit time.Time) bool {
	for {
		header, err := batches.Skip()
		if err != nil {
			return errors.Is(err, io.EOF)
		}
		if newest := header.MaxTimestamp(); newest == record.NoTimestamp || newest >= limit.UnixMilli() {
			return false
		}
	}
}
