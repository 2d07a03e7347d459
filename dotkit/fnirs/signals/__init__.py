"""Operations on time series: optical density, filters, resampling and missing samples."""
