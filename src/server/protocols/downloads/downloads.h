/* What the routes that download share, and what GET /models shows of them. */
#ifndef QUERN_SERVER_PROTOCOLS_DOWNLOADS_DOWNLOADS_H
#define QUERN_SERVER_PROTOCOLS_DOWNLOADS_DOWNLOADS_H

#include "catalog/downloader.h"
#include "server/routes.h"

/* Refuses unless this server's clients may change the cache. */
bool check_downloads_allowed(struct exchange *exchange);
/* False if nothing of that name is being downloaded. */
bool pause_download(struct exchange *exchange, const char *name);
/* The member "sidecars". */
void put_sidecars(struct json_writer *out, unsigned sidecars);

/* The three below need the downloader's lock, which comes before the registry's. */

/* Starts a download, or joins the one on its way, and follows it until it knows its files. Refuses,
 * and returns NULL, if it finds none. */
struct download *follow_download(struct exchange *exchange, const char *name, unsigned sidecars,
                                 bool is_detached);
/* Appends an entry of GET /models for each unfinished download that is not a model yet. */
void put_downloads(struct exchange *exchange);
/* The member "progress". */
void put_download_progress(struct json_writer *out, const struct download *download);

route_handler serve_download, serve_deletion, serve_model_events, serve_pull;

#endif
