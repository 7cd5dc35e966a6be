package member

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
)

// checkNothingForgotten stops the first start after an upgrade if it seems to lack settings that
// the node ran with. Version 1 of the metadata does not store settings, so the checks go by the
// traces that they left.
func (s start) checkNothingForgotten(image *metadata.Image) error {
	if image.Version() >= metadata.StoredSettingsVersion {
		return nil
	}
	if err := s.checkListenersKept(image.Brokers[s.Settings.ID].Endpoints); err != nil {
		return err
	}
	return s.checkRetentionKept(image)
}

// checkListenersKept refuses an open listener in place of one that may have been secured.
// The metadata has only the listeners' names.
func (s start) checkListenersKept(last []metadata.Endpoint) error {
	had := func(name string) bool {
		return slices.ContainsFunc(last, func(e metadata.Endpoint) bool { return e.Listener == name })
	}
	opensAnew := slices.ContainsFunc(s.Settings.Listeners, func(l settings.Listener) bool {
		protection := s.Settings.Security.ByListener[l.Name]
		return !had(l.Name) && !protection.TLS && !protection.SASL
	})
	for _, e := range last {
		if _, kept := s.Settings.Security.ByListener[e.Listener]; opensAnew && !kept && e.Listener != "PLAINTEXT" {
			return s.Settings.refuseDowngrade(fmt.Sprintf("the last start of %s had the listener %s, and this one has an open listener in its place", s.Settings.DataDir, e.Listener))
		}
	}
	return nil
}

// checkRetentionKept refuses a default retention that the node cannot have run with, since it
// would have deleted a segment that is still there. A retention that was typed on the command line
// is taken as meant.
func (s start) checkRetentionKept(image *metadata.Image) error {
	if given := s.Settings.given["log.retention.ms"]; len(given) > 0 && given[0].IsTyped() {
		return nil
	}
	// leeway is far more than a running node takes to notice that a segment has expired.
	leeway := 24*time.Hour + s.Settings.RetentionCheck
	var ranUntil, firstExpiry time.Time
	var expired string
	for topic := range image.Topics() {
		retention := s.retentionByStart(image, topic)
		for index := range topic.Partitions.All() {
			dir := s.Data.Partition(datadir.PartitionName(topic.Name, index))
			mark, err := dir.FS.Stat(dir.File(manifest.MarkName))
			if err != nil { // the replica is elsewhere, or will report its own fault
				continue
			}
			if mark.ModTime.After(ranUntil) {
				ranUntil = mark.ModTime
			}
			if retention == 0 {
				continue
			}
			newest, known := newestInOldestSegment(dir)
			if expiry := newest.Add(retention); known && (expired == "" || expiry.Before(firstExpiry)) {
				firstExpiry, expired = expiry, dir.Path
			}
		}
	}
	if expired == "" || ranUntil.Sub(firstExpiry) < leeway {
		return nil
	}
	return fmt.Errorf("this start would delete records of %s that the node kept when it last ran, so it may lack a setting that it had. "+
		"Choose once with --set: log.retention.ms=-1 keeps all, and log.retention.hours=168 is the default", expired)
}

// retentionByStart returns a topic's retention.ms if that is limited and comes from this start's
// settings, and otherwise 0.
func (s start) retentionByStart(image *metadata.Image, topic *metadata.Topic) time.Duration {
	inForce, err := s.Settings.Topic(image, topic)
	isStored := func(d settings.Description) bool {
		return d.Name == "retention.ms" && d.Source != kmsg.ConfigSourceStaticBrokerConfig && d.Source != kmsg.ConfigSourceDefaultConfig
	}
	if err != nil || !inForce.Delete || slices.ContainsFunc(settings.DescribeTopic(topic.Settings, s.Settings.Layers(image)), isStored) {
		return 0
	}
	return max(inForce.RetentionAge, 0)
}

// newestInOldestSegment returns the time by which retention judges a log, without opening it.
func newestInOldestSegment(dir manifest.Dir) (_ time.Time, known bool) {
	layout, err := dir.Survey()
	if err != nil || len(layout.Damage) > 0 {
		return time.Time{}, false
	}
	oldest := layout.Slots.Mark.Tail
	if len(layout.Sealed) > 0 {
		oldest = layout.Sealed[0]
	} else if layout.Slots.Mark.DependsOnJournal() { // which may have newer records than the mark knows of
		return time.Time{}, false
	}
	return time.UnixMilli(oldest.MaxTimestamp), oldest.MaxTimestamp != record.NoTimestamp
}
