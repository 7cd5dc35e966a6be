package metrics

import (
	"github.com/kauri/kauri/internal/mirror"
)

// collectMirror reports the mirrored partitions that are led here, by topic.
func (r *Sources) collectMirror(s scrape) {
	state := r.Node.Image().Mirror
	if state == nil {
		return
	}
	s.series("mirror_following", "Whether the mirror follows its source, and is not stopped or being promoted.")(count(state.Follows()))
	s.series("mirror_problems", "What keeps this node from copying topics, settings, ACLs or offsets.")(int64(len(r.Node.Mirror.Findings().Problems)))
	records := s.series("mirror_lag_records", "The offsets that the source is known to have beyond the copies led here.", "topic")
	seconds := s.series("mirror_lag_seconds", "How long ago the source last had nothing that those copies lack.", "topic")
	halted := s.series("mirror_halted_partitions", "Those of them that follow the source no further.", "topic")
	for _, partitions := range mirror.ByTopic(r.Node.Mirror.Partitions()) {
		topic, lag := partitions[0].Topic, mirror.TotalLag(partitions)
		if lag.Records != nil {
			records(*lag.Records, topic)
		}
		seconds(int64(lag.Seconds), topic)
		var haltedHere int64
		for _, p := range partitions {
			haltedHere += count(p.Halted)
		}
		halted(haltedHere, topic)
	}
}
