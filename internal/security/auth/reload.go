package auth

import "time"

// Reload reads the files now, and does not wait for a connection to need them. If they
// are not sound, the old ones stay in use.
func (k *Keys) Reload() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.looked = time.Now()
	return k.reload()
}
