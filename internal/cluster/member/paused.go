package member

import (
	"time"

	"github.com/kauri/kauri/internal/settings"
)

// remindWhilePaused warns now, and then at intervals, for as long as cleaning is paused.
// A pause that is forgotten would fill the disk.
func (m *Member) remindWhilePaused() {
	remind := func(time.Time) {
		if m.Settings.Expiry(m.Latest()).Paused {
			m.Logger.Warn("nothing is expired or compacted, so the disk fills. Check the topics' retention, and then run 'kauri cluster resume-cleaning'",
				"setting", settings.CleaningPaused)
		}
	}
	remind(time.Now())
	m.Every(10*time.Minute, remind)
}
